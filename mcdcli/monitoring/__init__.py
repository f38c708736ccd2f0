"""What tells whether unattended runs are still well: drift and gauges."""
