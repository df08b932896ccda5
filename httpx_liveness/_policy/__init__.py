"""What calls have in common: layers of settings, scopes, and what earlier calls have taught."""
