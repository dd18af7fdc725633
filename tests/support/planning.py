"""Small MDPs for the planning tests."""

from rollick import MDP

# David Silver's lectures on reinforcement learning, lecture 2.
STUDENT_CSV = """state,action,next_state,probability,reward
Facebook,browse,Facebook,1,-1
Facebook,quit,Class 1,1,0
Class 1,browse,Facebook,1,-1
Class 1,study,Class 2,1,-2
Class 2,sleep,Sleep,1,0
Class 2,study,Class 3,1,-2
Class 3,study,Sleep,1,10
Class 3,pub,Class 1,0.2,1
Class 3,pub,Class 2,0.4,1
Class 3,pub,Class 3,0.4,1
"""


def create_mdp(*rows):
    names = "state", "action", "next_state", "probability", "reward"
    return MDP.from_table(dict(zip(names, zip(*rows, strict=True), strict=True)))
