"""The real workflow and waiting loop, over services in memory and on a virtual clock."""
