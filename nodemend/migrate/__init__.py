"""Moving over from MachineHealthCheck and NodeHealthCheck, and checking policies offline."""
