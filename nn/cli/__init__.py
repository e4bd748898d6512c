"""The `numbann` command."""
