"""The parts of a `sartor classify` job: which files, how they are run, and the rows they give."""
