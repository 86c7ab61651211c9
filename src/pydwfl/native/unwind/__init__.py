"""The stepping loop, with its sites, rules and address spaces."""
