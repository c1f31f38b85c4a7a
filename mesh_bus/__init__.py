"""mesh-bus: carries memos between projects, and runs agents on them under a leash."""
