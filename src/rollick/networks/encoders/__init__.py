"""Encoders that map observations to features."""
