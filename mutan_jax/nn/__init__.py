"""What models are built with: dropout by example, matmul precision, collectives and microbatches."""
