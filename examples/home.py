"""A voice-controlled home.

    pip install '.[tools]'
    python examples/home.py request.wav "set the thermostat to 21 degrees"

Each argument is a recording or a written request. With none, it reads requests as you type them.
"""

import argparse
import os
import sys
from dataclasses import dataclass, field
from typing import Annotated, Literal

from pydantic import Field

import stapes

Room = Literal["kitchen", "living room", "bedroom", "bathroom"]


@dataclass
class Home:
    lit: set[Room] = field(default_factory=set)
    degrees: int = 19
    locked: bool = False

    def set_lights(self, room: Room, on: bool) -> str:
        """Turn the lights in a room on or off."""
        self.lit = self.lit | {room} if on else self.lit - {room}
        return f"the {room} lights are {'on' if on else 'off'}"

    def set_thermostat(self, degrees: Annotated[int, Field(ge=5, le=30)]) -> str:
        """Set the temperature of the house.

        Args:
            degrees: In Celsius.
        """
        self.degrees = degrees
        return f"heating to {degrees}"

    def lock_door(self) -> str:
        """Lock the front door."""
        self.locked = True
        return "the door is locked"


def main() -> None:
    parser = argparse.ArgumentParser(description="A voice-controlled home.")
    parser.add_argument("requests", nargs="*")
    parser.add_argument("--model", default="needle3")
    parser.add_argument("--speech", default="whisper-base")
    args, home = parser.parse_args(), Home()
    tools = [home.set_lights, home.set_thermostat, home.lock_door]
    agent = stapes.Agent(tools, args.model, args.speech)
    for request in args.requests or map(str.strip, sys.stdin):
        reply = agent.run(audio=request) if os.path.isfile(request) else agent.run(request)
        print(">", reply.get("audio_text", request))
        for call, result in zip(reply.called, reply.results, strict=True):
            print(f"  {call['name']}({call['arguments']}): {result}")
        if not reply.called:
            print(" ", reply.error or reply.reason or "Nothing to do.")
    print(home)


if __name__ == "__main__":
    try:
        main()
    except stapes.StapesError as error:
        sys.exit(str(error))
