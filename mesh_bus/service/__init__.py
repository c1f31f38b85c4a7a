"""Running for months: service units and the doctor."""
