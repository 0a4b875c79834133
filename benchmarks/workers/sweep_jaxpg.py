"""One sweep through the Python interface, with the time that it spends on anything but compiling and training."""

import json
import sys
import time

import jaxpg

jaxpg.configure()
jaxpg.sweep, jaxpg.make_env("CartPole-v1")
began = time.perf_counter()
results = jaxpg.sweep(sys.argv[1], out=sys.argv[2], quiet=True)
str(results)
ended, timing = time.perf_counter(), results.timing
loaded = jaxpg.load(sys.argv[2])
assert len(loaded.curves) and len(loaded.scores) and (loaded.runs["status"] == "finished").all()
around = ended - began - timing.compile_seconds - timing.train_seconds - timing.eval_seconds
print(json.dumps({"planning": around, "saving": timing.save_seconds, "loading": time.perf_counter() - ended}))
