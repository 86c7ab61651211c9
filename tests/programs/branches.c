/* Recurses, and spins at each level under two callers. argv[1] names the one that spins for longer. */
#define KEPT __attribute__((noipa))

static volatile long total;

KEPT static void spin(int turns)
{
    for (int i = 0; i < turns; i++)
        total = total * 3 / 7 + i;
}

KEPT static void left(int turns)
{
    spin(turns);
}

KEPT static void right(int turns)
{
    spin(turns);
}

KEPT static void descend(int levels, int left_turns, int right_turns)
{
    for (int i = 0; i < 1000000; i++)
        total = total * 3 / 7 + i;
    left(left_turns);
    right(right_turns);
    if (levels)
        descend(levels - 1, left_turns, right_turns);
}

int main(int count, char **arguments)
{
    int is_left = count > 1 && arguments[1][0] == 'l';
    descend(5, is_left ? 8000000 : 1000000, is_left ? 1000000 : 8000000);
    return 0;
}
