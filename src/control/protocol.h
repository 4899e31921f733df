/*
 * How a command reaches the daemon: by ioctls on an open folder of the mount, so whoever can use
 * the mount can ask, from any container, and the kernel says who they are.
 *
 *   HELLO               fills in WIRE_MAGIC and WIRE_VERSION
 *   SEND ... SEND       the request, {"command": NAME, ...}; the last packet is WIRE_END
 *   RECEIVE ... RECEIVE WIRE_BUSY with a WireProgress while it is served, and then the reply:
 *                       {"result": {...}} or {"error": {"code": CkptError, "message": TEXT}}
 *
 * No ioctl waits, because the kernel lets nothing, not even SIGKILL, end a process that is in one.
 * A descriptor carries one request at a time, and closing it cancels that.
 */
#pragma once

#include <stdint.h>
#include <sys/ioctl.h>

#define WIRE_MAGIC 0x636b7074U
#define WIRE_VERSION 1U
#define WIRE_MAX_REQUEST ((size_t)1 << 20)

typedef enum { WIRE_MORE, WIRE_END, WIRE_BUSY } WireState;

typedef struct {
    uint32_t magic, version;
} WireHello;

typedef struct {
    uint64_t done, total; /* Bytes; both 0 if the handler does not say. */
} WireProgress;

/* An ioctl's number has 13 or 14 bits for its size. */
typedef struct {
    uint32_t state, len;
    char bytes[8176];
} WirePacket;

#define WIRE_HELLO _IOR(0xCF, 0x70, WireHello)
#define WIRE_SEND _IOW(0xCF, 0x71, WirePacket)
#define WIRE_RECEIVE _IOR(0xCF, 0x72, WirePacket)
