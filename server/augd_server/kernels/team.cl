// Work that a work-group shares out, through its local memory.
//
// On a CPU, one thread does the whole group's work: it is a team of one, and needs no barriers. So a team's kernel takes
// its work only through SHARED_OUT, and keeps in SHARED whatever one member leaves for another. It ends with a
// BARRIER, or PoCL, after an early return, sends every member the way that the first one went.

// A thin array has more units than 32 bits count, though never more teams.
#if GROUP == 1 || defined(BUILT_IN)
#define TEAM 1
#define TEAM_NUMBER ((uint)((first_unit + get_global_id(0)) / GROUP))
#define MEMBER 0
#define SHARED
#define BARRIER
#else
#define TEAM GROUP
#define TEAM_NUMBER ((uint)(first_unit / GROUP) + (uint)get_group_id(0))
#define MEMBER ((int)get_local_id(0))
#define SHARED __local
#define BARRIER barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)
#endif

#define IS_IN_TEAM (TEAM == GROUP || UNIT % GROUP == 0)
#define SHARED_OUT(index, count) for (int index = MEMBER; index < (count); index += TEAM)

// For a dividend under 2^20. A GPU has no instruction that divides integers.
INLINE int quotient(int dividend, float per_divisor) { return (int)((dividend + 0.5f) * per_divisor); }
