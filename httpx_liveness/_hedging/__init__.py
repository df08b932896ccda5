"""When a waiting call gets a second attempt beside its first."""
