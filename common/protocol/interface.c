#include "common/protocol/interface.h"

#include "common/base/text.h"

const char perfd_interface_description[] =
#include "io.perfd.varlink.h"
    ;

static const struct {
    int error;
    const char *name;
} errors[] = {
    {-EACCES, "io.perfd.PermissionDenied"},
    {-EINVAL, "io.perfd.InvalidRequest"},
    {-ESRCH, "io.perfd.NoSuchTarget"},
    {-EXDEV, "io.perfd.NotSampled"},
    {-EBUSY, "io.perfd.Busy"},
};

const char *perfd_error_name(int error) {
    for (size_t i = 0; i < ARRAY_SIZE(errors); i++)
        if (errors[i].error == error)
            return errors[i].name;
    return "io.perfd.Failed";
}

int perfd_error_number(const char *name) {
    for (size_t i = 0; i < ARRAY_SIZE(errors); i++)
        if (text_equal(errors[i].name, name))
            return errors[i].error;
    return -EREMOTEIO;
}

json_object *origin_to_json(const Origin *origin) {
    json_object *json = json_object_new_object();
    for (size_t i = 0; i < ORIGIN_TEXT_COUNT; i++)
        json_set_name(json, origin_texts[i].key, (const char *)origin + origin_texts[i].offset);
    json_set_uint(json, "cpus", origin->cpu_count);
    return json;
}

void origin_from_json(json_object *json, Origin *ret) {
    AUTO(buffer_done) Buffer scratch = {0};
    *ret = (Origin){.cpu_count = json_get_uint(json, "cpus")};
    for (size_t i = 0; i < ORIGIN_TEXT_COUNT; i++)
        snprintf((char *)ret + origin_texts[i].offset, origin_texts[i].size, "%s",
                 json_get_name(json, origin_texts[i].key, &scratch));
}
