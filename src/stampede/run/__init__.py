"""What both runners share: the core of a run, the process in which the user's code runs, and progress."""
