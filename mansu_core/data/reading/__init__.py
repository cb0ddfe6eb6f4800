"""From the user's files and data sets to rows. Messages name lines and fields, and never quote a row."""
