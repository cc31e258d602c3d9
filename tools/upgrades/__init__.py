"""What makes an upgrade safe: `./dev compare`, `./dev references` and the check of the pins."""
