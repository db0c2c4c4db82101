"""What the suites time. Each function imports its own libraries, so none pays for another's."""
