"""The incident controller: records overloads and creates fences."""
