"""The learning curve of the defaults on Pong, over 15 minutes."""

from launch import append_result, delete_results

import rollick

ENV_ID, SECONDS = "ALE/Pong-v5", 900
RECORD_INTERVAL_STEPS = 51_200


def main() -> None:
    curve = []

    def record_return(progress: rollick.Progress) -> None:
        if progress.steps % RECORD_INTERVAL_STEPS == 0:
            curve.append([progress.steps, progress.train_return])

    run = rollick.train(ENV_ID, seconds=SECONDS, on_progress=record_return)
    delete_results("pong", env_id=ENV_ID)
    append_result("pong", dict(env_id=ENV_ID, steps=run.steps, curve=curve))


if __name__ == "__main__":
    main()
