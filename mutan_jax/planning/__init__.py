"""What a job would cost on a slice before it is paid for, and a short trial on the slice at hand."""
