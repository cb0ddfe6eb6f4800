"""What each command does once its flags are parsed. Each returns its exit code, and imports only what it needs."""
