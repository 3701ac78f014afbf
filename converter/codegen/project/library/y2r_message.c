/* See y2r_message.h. */
#include "y2r_message.h"

#include <stdarg.h>
#include <stdio.h>

int y2r_fail(y2r_message *message, int code, const char *format, ...)
{
    if (!message) return code;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message->text, sizeof message->text, format, arguments);
    va_end(arguments);
    return code;
}
