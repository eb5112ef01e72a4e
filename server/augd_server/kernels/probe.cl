// The least that proves a device can compile, link, launch and hand back a result.
KERNEL(probe) { ((__global uint *)exchange)[UNIT] = UNIT * UNIT; }
