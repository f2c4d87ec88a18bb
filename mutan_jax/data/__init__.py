"""From annotation files to batches. It knows kinds of record, and no task."""
