"""The native driver: it runs a table of kernels and loops, and shares kernels among a team.

Python never runs these functions. `words.py` lowers them.

Member 0 of the team is the caller that has taken it. Each member has a seat, with the count of the
chunks that are left in its share of the kernel. It works through those, which keeps the same data
in the same core's cache from kernel to kernel, and then through the others' shares. So the caller
waits for chunks that have begun, and never for a helper to arrive.

The helpers either live in `serve`, or are another library's threads that `borrow` sends to `visit`.
"""

from time import CLOCK_MONOTONIC

from tilefoundry._jit.backends.cpu.words import Word, add, call, exchange, pause, stack

# An instruction is its kind and then its fields. A slot is a word of the call's frame.
END, LAUNCH, ENTER, AGAIN = range(4)
# LAUNCH, followed by a slot and an offset for each argument.
ENTRY, CTAS, MEMBERS, CHUNKS, WORK, ARGUMENTS, LAUNCH_WORDS = range(1, 8)
# ENTER sets a counter to BOUND. AGAIN counts it up to BOUND, and goes BACK so many words each time.
SLOT, BOUND, BACK, LOOP_WORDS = range(1, 5)

# The team, then its seats. Words that different threads write lie a line apart.
LINE = 16
TAKEN, ACQUIRE, RELEASE, YIELD, FORK, VISIT, CLOCK, OPEN, FRAME, AT, STALLED = range(11)
JOB, BLOCK, SHARES = range(LINE, LINE + 3)
PENDING, ENDED, SEATS = 2 * LINE, 2 * LINE + 1, 3 * LINE
LEFT, ASLEEP, LOCK, TEAM, MEMBER = range(5)

# Python handles signals between two calls of `drive`, some tens of milliseconds apart.
_WORK_IN_A_CALL = 50_000_000
_WORK_OF_AN_INSTRUCTION = 50
# In pauses, of some tens of nanoseconds each.
_CALLER_PATIENCE, _HELPER_PATIENCE, _BETWEEN_YIELDS = 2048, 8192, 128


def _seat(team: Word, member: Word) -> Word:
    return team + 8 * (SEATS + LINE * member)


def _wake(team: Word, seat: Word) -> None:
    if seat[ASLEEP] and exchange(seat, ASLEEP, 0):
        call(team[RELEASE], seat[LOCK])


def _sleep(team: Word, seat: Word) -> None:
    call(team[ACQUIRE], seat[LOCK], 1)


def _stay_awake(team: Word, seat: Word) -> None:
    """Takes back ASLEEP. A thread that has seen it releases the lock, which must not stay so."""
    if not exchange(seat, ASLEEP, 0):
        _sleep(team, seat)


def _work(team: Word, member: Word) -> None:
    """A chunk that is claimed keeps the job from changing, so the job is read only then."""
    shares = team[SHARES]
    child = 2 * member + 1  # waking takes microseconds, so each member wakes only two
    while child < shares and child < 2 * member + 3:
        _wake(team, _seat(team, child))
        child += 1
    done = 0
    turn = 0
    while turn < shares:
        share = (member + turn) % shares
        seat = _seat(team, share)
        left = 0
        if seat[LEFT] > 0:
            left = add(seat, LEFT, -1)
        if left > 0:
            job = team[JOB]
            chunk = (share + 1) * job[CHUNKS] - left
            chunks = job[MEMBERS] * job[CHUNKS]
            start = chunk * job[CTAS] // chunks
            call(job[ENTRY], team[BLOCK], start, (chunk + 1) * job[CTAS] // chunks)
            done += 1
        else:
            turn += 1
    if done and add(team, PENDING, 0 - done) == done:
        _wake(team, _seat(team, 0))


def _share(team: Word, job: Word, block: Word) -> None:
    team[JOB] = job
    team[BLOCK] = block
    team[SHARES] = job[MEMBERS]
    team[PENDING] = job[MEMBERS] * job[CHUNKS]
    member = 1
    while member < job[MEMBERS]:
        _seat(team, member)[LEFT] = job[CHUNKS]
        member += 1
    seat = _seat(team, 0)
    exchange(seat, LEFT, job[CHUNKS])  # also a fence: a helper sees its share, or is seen asleep
    _work(team, 0)
    waited = 0
    while team[PENDING]:
        waited += 1
        pause()
        if waited > _CALLER_PATIENCE:  # an idle core draws a helper that has lost its own
            exchange(seat, ASLEEP, 1)
            if team[PENDING]:
                _sleep(team, seat)
            else:
                _stay_awake(team, seat)


def _launch(frame: Word, job: Word, team: Word) -> None:
    block = stack(job[ARGUMENTS])
    i = 0
    while i < job[ARGUMENTS]:
        block[i] = frame[job[LAUNCH_WORDS + 2 * i]] + job[LAUNCH_WORDS + 2 * i + 1]
        i += 1
    if team and job[MEMBERS] > 1:
        _share(team, job, block)
    else:
        call(job[ENTRY], block, 0, job[CTAS])


def _run(frame: Word, at: Word, held: Word, wanted: Word) -> Word:
    """With the team that is `held`, or else with the `wanted` one once that is free."""
    spent = 0
    while at[0] != END and spent < _WORK_IN_A_CALL:
        spent += _WORK_OF_AN_INSTRUCTION
        if at[0] == LAUNCH:
            if wanted and at[MEMBERS] > 1 and not held and not exchange(wanted, TAKEN, 1):
                held = wanted
            _launch(frame, at, held)
            spent += at[WORK]
            at += 8 * (LAUNCH_WORDS + 2 * at[ARGUMENTS])
        elif at[0] == ENTER:
            frame[at[SLOT]] = at[BOUND]
            at += 8 * LOOP_WORDS
        elif frame[at[SLOT]] < at[BOUND]:
            frame[at[SLOT]] = frame[at[SLOT]] + 1
            at -= 8 * at[BACK]
        else:
            at += 8 * LOOP_WORDS
    if held and wanted:
        wanted[TAKEN] = 0
    if at[0] == END:
        return 0
    return at


def drive(frame: Word, at: Word, team: Word) -> Word:
    """Gives the instruction to go on from, or 0."""
    return _run(frame, at, 0, team)


def _nanoseconds(team: Word) -> Word:
    now = stack(2)
    call(team[CLOCK], CLOCK_MONOTONIC, now)
    return now[0] * 1_000_000_000 + now[1]


def borrow(frame: Word, at: Word, team: Word, members: Word) -> Word:
    """As `drive`, on the threads that FORK starts. STALLED is how long it waited for them."""
    if exchange(team, TAKEN, 1):
        return _run(frame, at, 0, 0)
    team[FRAME] = frame
    team[AT] = at
    team[OPEN] = 1
    call(team[FORK], members, team[VISIT], _seat(team, 0), 8 * LINE)
    team[STALLED] = _nanoseconds(team) - team[ENDED]
    at = team[AT]
    team[TAKEN] = 0
    return at


def visit(seat: Word) -> None:
    """The part of one thread in `borrow`."""
    team = seat[TEAM]
    if seat[MEMBER]:
        while team[OPEN]:
            if seat[LEFT] > 0:
                _work(team, seat[MEMBER])
            pause()
    else:
        team[AT] = _run(team[FRAME], team[AT], team, 0)
        team[OPEN] = 0
        team[ENDED] = _nanoseconds(team)


def serve(team: Word, member: Word) -> None:
    """A helper's life. It spins only between the kernels of one call of `drive`."""
    seat = _seat(team, member)
    while True:
        waited = 0
        while team[TAKEN] and waited < _HELPER_PATIENCE:
            if not waited or seat[LEFT] > 0:
                _work(team, member)
                waited = 0
            waited += 1
            pause()
            if waited % _BETWEEN_YIELDS == 0:
                call(team[YIELD])
        exchange(seat, ASLEEP, 1)
        if seat[LEFT] > 0:
            _stay_awake(team, seat)
        else:
            _sleep(team, seat)
