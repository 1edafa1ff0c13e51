{# What is sorted is records: two words of key, the index that the record had at first, and a spare word. In a row that
   is `counted`, the spare word says how many of its records are real. The first always has that word. #}

bool precedes(ivec4 a, ivec4 b) { return a.x != b.x ? a.x < b.x : a.y != b.y ? a.y < b.y : a.z < b.z; }

int row_length(int row) { return {{ "max(records(row, 0, 0).w, 1)" if counted else "count" }}; }

// A record as a pass stores it, that keeps `made` of each `stretch`.
ivec4 passed_on(ivec4 record) {
    % if cuts
    record.w = record.w / stretch * made + min(record.w % stretch, made);
    % endif
    return record;
}
