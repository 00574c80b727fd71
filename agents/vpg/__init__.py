"""The vanilla policy gradient (Williams, 1992), with a learned baseline."""
