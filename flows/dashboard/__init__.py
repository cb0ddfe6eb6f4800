"""The dashboard. Its pages are drawn on the server from the store alone. Each URL holds its choices."""
