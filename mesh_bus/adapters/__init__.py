"""The kinds of agent, behind one contract."""
