"""From sentences to word ids, and the vectors that words start from."""
