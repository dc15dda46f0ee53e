"""A coding agent with a shell. Kill it at any point, delete `workspace`, and start it again.

Its model is a script, so it needs no key. The commands run on your machine, inside `workspace`.
"""

import os
import subprocess
import time

import casstore

SCRIPT = [
    "mkdir src && echo 'echo $(($1 - $2))' > src/add.sh && chmod +x src/add.sh",
    """echo '[ "$(sh src/add.sh 2 3)" = 5 ] && echo passed || echo failed' > test.sh""",
    "sh test.sh | tee -a test.log",
    "sed 's/ - / + /' src/add.sh > fixed && cat fixed > src/add.sh && rm fixed",
    "sh test.sh | tee -a test.log",
]


@casstore.tool
def model(messages):
    """The next command, or None when the task is done. Call your own model here."""
    turn = sum(message["role"] == "assistant" for message in messages)
    return SCRIPT[turn] if turn < len(SCRIPT) else None


@casstore.tool
def shell(command, work):
    done = subprocess.run(command, shell=True, cwd=work, capture_output=True, text=True)
    print(f"$ {command}", flush=True)
    time.sleep(float(os.environ.get("PAUSE", "1")))  # time for you to kill it, with its edits made
    return done.stdout + done.stderr


def main():
    os.makedirs("workspace", exist_ok=True)
    task = {"role": "user", "content": "Write a script that adds two numbers, and test it."}
    location = os.environ.get("CASSTORE_STORE", ".casstore")
    with casstore.open(location) as store, store.record("coding") as run:
        state = run.resume({"messages": [task], "work": casstore.Folder("workspace")})
        while command := model(state["messages"]):
            output = shell(command, state["work"])
            state["messages"] += [
                {"role": "assistant", "content": command},
                {"role": "tool", "content": output},
            ]
            run.save(state)
    print(state["messages"][-1]["content"], end="")


if __name__ == "__main__":
    main()
