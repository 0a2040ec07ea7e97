"""Devices, launches, epochs and telemetry."""
