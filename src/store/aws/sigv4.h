/* AWS Signature Version 4. libcurl's own signs some keys wrongly in most releases. */
#pragma once

#include "store/aws/credentials.h"

typedef struct {
    const char *method;
    const char *host;  /* With the port, as it is sent. */
    const char *path;  /* Encoded, as it is sent. */
    const char *query; /* Encoded "name=value" pairs, sorted by name and joined by "&"; or "". */
    const char *region;
    GDateTime *time; /* In UTC. */
    const char *service;
    const char *body; /* NULL to leave it unsigned, which only S3 allows. */
} SigV4Request;

/*
 * Signs `headers`, an array that owns strings of the form "lower-case-name: value", and adds the
 * host, the time, the token and the signature to it.
 */
void sigv4_sign(const SigV4Request *request, const Credentials *credentials, GPtrArray *headers);
