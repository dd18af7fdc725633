"""Components that several agents share."""
