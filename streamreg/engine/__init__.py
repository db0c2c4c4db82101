"""The only place that schedules work: one scan, on threads or on a cluster."""
