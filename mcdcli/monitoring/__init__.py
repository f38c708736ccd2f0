"""What tells whether unattended runs are still well: drift, gauges and the audit."""
