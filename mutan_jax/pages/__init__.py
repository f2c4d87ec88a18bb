"""What a person looks at: the page of `serve`, and the file of `report`. Templates escape all text."""
