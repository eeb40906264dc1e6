"""The parts of scripts/check-arm-kernel."""
