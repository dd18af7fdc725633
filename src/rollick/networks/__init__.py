"""Actor and critic networks, their encoders, and the action distribution."""
