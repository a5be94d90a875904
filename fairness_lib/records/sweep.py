from fairness_lib.records.evaluation import SweepPoint  # MOVED

ComparedPoint = SweepPoint  # MOVED
