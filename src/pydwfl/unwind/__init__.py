"""Address spaces, the walk, the planning of each site, and a file for each kind of step."""
