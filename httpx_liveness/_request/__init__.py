"""What is known of a request before it is sent. Pure."""
