"""Scene graphs for the tests of `rollick.problems.refer`."""

RED_CUBE = {"shape": "cube", "color": "red"}
BLUE_SPHERE = {"shape": "sphere", "color": "blue"}
ROW_SCENE = {
    "objects": [RED_CUBE, BLUE_SPHERE, RED_CUBE],
    "relationships": {"left": [[], [0], [0, 1]]},
}
