/* A result as bytes. Its rows are coded as a snapshot's are. */
#pragma once

#include "common/base/buffer.h"
#include "common/query/result.h"

/* Appends a result whose slices are minutes, and which has neither DETAIL_SLICES nor DETAIL_CPU.
 * Ticks are rounded to the millisecond. */
int result_encode(const Result *result, Buffer *out);

/* -EBADMSG. Every ID and slice has been checked. The result's tables may have a row twice, so it is
 * one to merge into another. */
int result_decode(const Buffer *bytes, Result *ret);
