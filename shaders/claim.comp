{# Each of `targets` writes its own number at the place that it names. The highest stays, whatever the order. #}
% include "common/prelude.glsl"

void work(int item) {
    ivec4 place = targets(item) - y_first, number = 4 * item + LANES;
    % for lane in "xyzw"
    if (number.{{ lane }} < count && uint(place.{{ lane }}) < uint(y_count)) {
        atomicMax(y_data[y_base + place.{{ lane }}], first_number + number.{{ lane }});
    }
    % endfor
}
