"""What a person looks at: the page, the report and pictures. Templates escape all text."""
