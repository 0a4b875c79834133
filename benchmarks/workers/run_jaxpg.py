"""jaxpg through `train`. The whole call is timed: planning, initialisation and one closing episode a run included."""

from serve import JOB, serve

import jaxpg


def work():
    fixed = {"seeds": JOB["runs"], "total_timesteps": JOB["steps"], "evals": 1, "eval_episodes": 1, "preset": None}
    results = jaxpg.train(JOB["algo"], JOB["env"], quiet=True, **fixed, **JOB["settings"])
    assert (results.runs["status"] == "finished").all()
    assert results.runs["steps_done"].sum() == JOB["runs"] * JOB["steps"]
    return results


serve(work().timing.compile_seconds, work)
