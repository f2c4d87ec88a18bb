"""Other people's files of features."""
