"""What `scripts/release` runs."""
