"""For operators: the audit file, the doctor, the exporter and the simulation."""
